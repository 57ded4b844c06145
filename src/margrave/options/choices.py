"""The names and limits that options choose from."""

BINARY_LOSSES = ("squared_hinge", "hinge", "logistic")
JOINT_LOSSES = ("softmax", "crammer_singer")
TUBE_LOSSES = ("epsilon_insensitive", "squared_epsilon_insensitive")
LOSSES = (*BINARY_LOSSES, *JOINT_LOSSES, "squared", *TUBE_LOSSES)
# The losses of each task's exact solvers. The first is the default.
LOSSES_OF = {
    "classify": (*BINARY_LOSSES, *JOINT_LOSSES),
    "rank": ("squared_hinge",),
    "multilabel": BINARY_LOSSES,
    "regress": ("squared", *TUBE_LOSSES),
}
TASKS = tuple(LOSSES_OF)
PENALTIES = ("l2", "l1", "elasticnet")
SCALINGS = ("maxabs", "standard")
EXACT_SOLVERS = ("auto", "dual", "newton", "block")
# The sampled solvers and their loops. A name's position is its code in kernels.
LEARNERS = (
    *("pegasos", "sgd-svm", "passive-aggressive", "margin-perceptron", "romma"),
    *("logreg-pegasos", "logreg", "least-mean-squares"),
)
LOOPS = (
    *("stochastic", "balanced-stochastic", "rank", "roc", "query-norm-rank"),
    *("combined-ranking", "combined-roc"),
)
SCHEDULES = ("basic", "pegasos", "constant")
STEPLESS_LEARNERS = ("passive-aggressive", "romma")  # find their own step sizes
QUERY_LOOPS = ("rank", "query-norm-rank", "combined-ranking")  # pair rows within groups
SIDED_LOOPS = ("balanced-stochastic", "roc", "combined-roc")  # draw positives and negatives
PAIR_LOOPS = ("rank", "roc", "query-norm-rank")  # never step on a single row
MOST_CROSS_BITS = 30

SOLVERS = (*EXACT_SOLVERS, "online", *LEARNERS)
RANKING_SOLVERS = ("auto", "newton", *LEARNERS)
GAINS = ("exponential", "linear")
EMPTY_QUERIES = ("zero", "one", "skip")
UPDATES = ("adaptive", "sgd")
FORMATS = ("svmlight", "vw")
TABLE_FORMATS = ("csv", "tsv", "parquet")
FILLS = ("zero", "mean")

# How an online learner learns; a model that is resumed keeps these.
ONLINE_SETTINGS = (
    *("loss", "bias", "update", "learning_rate", "power_t"),
    *("gravity", "threshold", "truncate_every"),
)

# With values up to float32's largest, costs in this range keep every sum finite in float64.
COST_RANGE = 1e-30, 1e30
