from mmt.fusions.uvr import Uvr


class LabUvr(Uvr):
    pass
