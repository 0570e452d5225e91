"""The loss and metrics of one epoch, by name."""

Logs = dict[str, float]


def validation_logs(logs: Logs) -> Logs:
    return {f"val_{name}": value for name, value in logs.items()}


def describe(logs: Logs) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in logs.items())
