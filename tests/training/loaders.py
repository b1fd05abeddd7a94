"""Plain loaders of rows, and a plain Trainer, as a Lightning user has them."""

import lightning as L
import torch
from torch.utils.data import DataLoader, TensorDataset

ROWS = 10 + 2 * torch.randn(900, 2, generator=torch.Generator().manual_seed(0))


def trainer(**options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return L.Trainer(accelerator="cpu", enable_model_summary=False, **quiet | options)


def fitted(module, epochs=3, **options):
    torch.manual_seed(0)
    run = trainer(max_epochs=epochs, **options)
    run.fit(
        module, DataLoader(TensorDataset(ROWS[:700]), 32, shuffle=True), DataLoader(ROWS[700:], 64)
    )
    return run
