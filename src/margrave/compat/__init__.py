"""Other programs' command lines, translated to Margrave's options."""
