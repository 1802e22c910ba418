from itertools import count

import pytest
from torch.optim.optimizer import register_optimizer_step_pre_hook

from memefuse.pipeline.fitting import checkpoints


@pytest.fixture
def interrupt(monkeypatch):
    """Call it to press Ctrl-C once, after that many steps. It returns a counter of the steps."""
    monkeypatch.setattr(checkpoints, "SAVE_SECONDS", 0)
    hooks = []

    def after(steps):
        counter = count()

        def hook(*_):
            if next(counter) == steps:
                raise KeyboardInterrupt

        hooks.append(register_optimizer_step_pre_hook(hook))
        return counter

    yield after
    for hook in hooks:
        hook.remove()
