"""The data of a report's figures. Its size does not depend on the size of the dataset."""
