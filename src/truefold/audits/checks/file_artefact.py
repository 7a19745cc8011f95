"""File metadata, such as size, name or date, predicts the label.

What it finds: in a directory or a table of paths, labels that can be predicted without the content of the
files: from file size, image dimensions, audio duration, format, date, name or order. Dates that only show
when the files were copied, names that repeat their class directory, and numbering that restarts in each
class are not reported.

Why it inflates the score: the classes were collected or saved differently, and the model learns that
difference instead of the class. Dimensions, duration and format are visible to any model that reads the
content. A date or a name is not, but it indicates separate sources or sessions, which have their own
artifacts.

How to fix: collect and preprocess every class in the same way, and test on files of every class from one
source and period. If new files will differ in the same way, allow that property, as in --allow duration.
"""
