"""`roadlake.yaml`: a module for each section. None imports anything heavy."""
