import json

import pytest
from running import netling  # noqa: F401


class Exported:
    """An ONNX model that has passed the full check, open in ONNX Runtime."""

    def __init__(self, onnx, runtime, model):
        self.model = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
        onnx.checker.check_model(self.model, full_check=True)
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self.session = runtime.InferenceSession(self.model.SerializeToString(), options)
        self.inputs = [each.name for each in self.session.get_inputs()]
        self.outputs = [each.name for each in self.session.get_outputs()]
        self.metadata = {each.key: json.loads(each.value) for each in self.model.metadata_props}

    def __call__(self, *arrays):
        return self.session.run(None, dict(zip(self.inputs, arrays, strict=True)))


@pytest.fixture
def opened():
    onnx = pytest.importorskip("onnx", reason="onnx is not installed")
    runtime = pytest.importorskip("onnxruntime", reason="ONNX Runtime is not installed")
    return lambda model: Exported(onnx, runtime, model)


@pytest.fixture
def exported(opened, tmp_path):
    def export(model):
        model.export_onnx(tmp_path / "model.onnx")
        return opened(tmp_path / "model.onnx")

    return export
