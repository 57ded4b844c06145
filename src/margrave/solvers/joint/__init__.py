"""The joint multi-class losses, softmax and Crammer-Singer: one problem for all classes."""
