"""From the key `audit` to the system that it names."""

from mmt.audit_keys import AuditConfig, HubModel, OwnModel, Program, Server
from mmt.auditing.hub_model import VisionLanguageModel
from mmt.auditing.own_model import SavedModel
from mmt.auditing.program import PythonFile
from mmt.auditing.server import ChatServer
from mmt.auditing.subject import Subject

SUBJECTS: dict[type, type[Subject]] = {
    OwnModel: SavedModel,
    Program: PythonFile,
    HubModel: VisionLanguageModel,
    Server: ChatServer,
}


def subject_of(config: AuditConfig) -> Subject:
    return SUBJECTS[type(config.audit)](config)
