"""Works out which trials an experiment's YAML file, or *space*, comes to on a data folder.

Running needs that. A report can do without it, since it reads the record of an earlier run.
"""
