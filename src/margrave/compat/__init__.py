"""Other programs' options and files, translated to and from Margrave's."""
