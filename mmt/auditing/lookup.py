"""From the key `audit` to the system that it names."""

from mmt.auditing.hub_model import VisionLanguageModel
from mmt.auditing.options import AuditConfig, HubModel, OwnModel, Program, Server
from mmt.auditing.own_model import SavedModel
from mmt.auditing.program import PythonFile
from mmt.auditing.server import ChatServer
from mmt.auditing.system import AuditedSystem

SYSTEMS: dict[type, type[AuditedSystem]] = {
    OwnModel: SavedModel,
    Program: PythonFile,
    HubModel: VisionLanguageModel,
    Server: ChatServer,
}


def audited_system(config: AuditConfig) -> AuditedSystem:
    return SYSTEMS[type(config.audit)](config)
