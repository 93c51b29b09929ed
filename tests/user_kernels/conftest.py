import copy
import json
import shutil
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parent / "specs", Path(__file__).parents[2] / "examples" / "kernels"


@pytest.fixture
def spec_file(tmp_path):
    """Copies a sample spec, with other parameters, conditions, or fields of its KernelSpecification."""

    def write(sample="smooth", parameters=None, conditions=None, **fields):
        for folder in SAMPLES:
            shutil.copytree(folder, tmp_path / "specs", dirs_exist_ok=True)
        document = json.loads((tmp_path / "specs" / f"{sample}.json").read_text())
        space = document["ConfigurationSpace"]
        named = {each["Name"]: each for each in space["TuningParameters"]}
        for name, given in (parameters or {}).items():
            given = given if isinstance(given, dict) else {"Values": given}
            named[name] = {"Name": name, "Type": "int", **named.get(name, {}), **given}
        space["TuningParameters"] = list(named.values())
        if conditions is not None:
            space["Conditions"] = [{"Parameters": [], "Expression": each} for each in conditions]
        document["KernelSpecification"] |= copy.deepcopy(fields)
        (path := tmp_path / "specs" / "spec.json").write_text(json.dumps(document))
        return path

    return write
