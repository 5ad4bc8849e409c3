import pytest


@pytest.fixture
def _own_wandb():
    """W&B's run and service outlive a test, and would keep writing to that test's folders."""
    import wandb

    yield
    wandb.teardown()
