"""RankSVM with the squared hinge, solved exactly by Newton's method (Lee and Lin, 2014)."""
