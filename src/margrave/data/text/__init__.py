"""Reading text: cutting it into pieces, parsing them side by side, and naming faults."""
