"""A space of audits."""

from mmt import api
from tests.auditing.conftest import painted  # noqa: F401
from tests.planted import cheaply, report_on
from tests.sweeps import Sweep

SEEING = "from tests.auditing.conftest import seeing\ndef translate(sources, images):\n"


def test_two_audited_programs_each_get_a_verdict_without_seeds(painted, tmp_path):  # noqa: F811
    (tmp_path / "a.py").write_text(f"{SEEING}    return list(map(seeing, sources, images))")
    (tmp_path / "b.py").write_text(f"{SEEING}    return [seeing(s, None) for s in sources]")
    sweep = Sweep(tmp_path, painted, fixed={}, products={"audit": ["a.py", "b.py"]})
    sweep.train_here()
    with cheaply():
        report_on(sweep.plan())
    gains = {verdict["system"]: verdict["gain"] for verdict in api.verdicts("toy", sweep.out)}
    assert gains == {"a.py": "better_with_image", "b.py": "no_gain"}
