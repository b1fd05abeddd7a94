"""Getting a ``DDDEModule`` ready: checking its settings, and building its networks on every rank."""

from typing import TYPE_CHECKING, Any

from ddde.errors import InputError, check_choice, check_positive, check_shares
from ddde.training.conditionals import MaskedBatches
from ddde.training.data.batches import StepBatches
from ddde.training.data.custom_loaders import LoaderDataModule
from ddde.training.methods import METHODS, Method
from ddde.training.paired import PairedDataModule

if TYPE_CHECKING:
    from ddde.training.module import DDDEModule


def method_of(settings: Any, own: dict[str, Any]) -> Method:
    """Return the method that the settings name, and refuse settings that are invalid or have no effect."""
    check_choice("method", settings.method, METHODS)
    check_choice("objective", settings.objective, ("dv", "nwj"))
    method = METHODS[settings.method](settings)
    check_choice(f"The {settings.method} method's critic", settings.critic, method.critics)
    for name, given, owner in (
        ("hidden", settings.hidden, "critic"),
        ("hidden", settings.hidden, "density"),
        ("critic", own.get("critic"), "density"),
        ("learning_rate", settings.learning_rate, "optimizer"),
        ("weight_decay", settings.weight_decay, "optimizer"),
    ):
        if given is not None and owner in own:
            raise InputError(
                f"{name} has no effect beside your own {owner}; give only one of them."
            )
    positive = ("epsilon", "beta", "learning_rate", "decay", "decay_epochs", "hidden")
    check_positive(**{name: settings[name] for name in positive})
    check_shares(beta=settings.beta, adam_betas=settings.adam_betas)
    return method


def set_up(module: "DDDEModule", stage: str) -> None:
    """Prepare the module on the Trainer's data, as far as this stage needs."""
    trainer = module.trainer
    networks = module.networks
    if trainer.strategy.root_device.type == "mps":
        raise InputError(
            "MPS lacks the float64 that densities are scored in; set the accelerator to cpu."
        )
    data = trainer.datamodule  # type: ignore[attr-defined]
    paired = isinstance(data, PairedDataModule)
    if stage == "fit":
        networks.final = None
        data = data if paired else LoaderDataModule(trainer)
    if networks.final and paired and networks.schema:
        module.prepare(data)
    if networks.final or not (stage == "fit" or paired):
        return
    if trainer.is_global_zero:
        module.prepare(data)
    if trainer.world_size > 1:
        # One reference serves all ranks, since fitting it on each could round differently.
        own = (module.description(), module.state_dict()) if trainer.is_global_zero else None
        shared = trainer.strategy.broadcast(own)
        assert shared is not None
        module.rebuild(shared[0])
        module.load_state_dict(shared[1])
        module.prepare(data)


def start_training(module: "DDDEModule") -> None:
    """Check that the Trainer's batches are the module's, and make those of the conditionals."""
    data = module.data
    inherited = type(data).train_dataloader is PairedDataModule.train_dataloader
    foreign = not isinstance(module.trainer.train_dataloader, StepBatches)
    if inherited and foreign and not isinstance(data, LoaderDataModule):
        raise InputError(
            "This Trainer still holds an earlier DataModule; use a new one for train_dataloaders."
        )
    if training := module.networks.conditionals:
        training.batches = MaskedBatches(
            training.trained, data.train, data.seed, module.global_rank
        )
