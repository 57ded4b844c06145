"""Files and arrays in, blocks of rows out."""
