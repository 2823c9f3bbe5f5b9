"""What all families share: inputs, the tree of outputs, the comparison, and the record of a finding."""
