"""The command ``report``: a page about the study, or a sheet about one patient."""
