"""Runs trials on Ray.

The *driver* is the process that the user started. It hands *jobs* to Ray's *workers*, which are
processes on this machine or on a cluster's other machines, called *nodes*. A cluster's *head* is
the node on which the driver runs, and from which Ray's autoscaler starts and stops the others.
"""
