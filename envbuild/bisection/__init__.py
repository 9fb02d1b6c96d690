"""Finds which of the changes from a good environment to a bad one cause a failure.

end        GOOD or BAD, the two ends of the search
change     one difference between the ends, such as a package or a variable
selection  a set of changes to apply to GOOD
tie        a rule that one change cannot be applied without another
trial      the image that is made for a selection
"""
