"""The choice of threads, on made-up timings."""

from netling.backends.cpu.threads import GrainTuner

CYCLES = 2**25


def shares_run_alone(tuner, shared_seconds, cores):
    """Over many runs, of which one alone takes 20 ms."""
    alone = []
    for _ in range(400):
        alone.append(CYCLES >> tuner.grain < 2)
        seconds = 0.02 if alone[-1] else shared_seconds
        tuner.record(seconds, seconds * (1 if alone[-1] else cores), CYCLES)
    return sum(alone) / len(alone)


def test_one_thread_is_tried_only_on_a_busy_machine_and_kept_only_while_it_is_quicker():
    tuner = GrainTuner([CYCLES], 2)
    assert shares_run_alone(tuner, 0.01, cores=2) == 0
    assert shares_run_alone(tuner, 0.025, cores=1.3) > 0.85
    assert shares_run_alone(tuner, 0.015, cores=1.4) < 0.15
    assert shares_run_alone(tuner, 0.01, cores=2) == 0
