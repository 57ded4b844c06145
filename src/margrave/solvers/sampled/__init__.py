"""Learning from rows and pairs of rows drawn at random: the methods of sofia-ml."""
