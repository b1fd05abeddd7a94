"""PatchCore (Roth et al.): its scoring on DDDE's features, and anomalib's whole model."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torchvision.transforms.functional import to_tensor

from ddde.arrays import Array
from ddde.io.images import inspection_sets
from ddde.io.images.image_files import ImageFolder
from ddde.tasks.score.localisation import LabelAgreement

CORESET = 0.1
CORESET_WIDTH = 128
MAX_CORESET = 10_000
# anomalib keeps a tenth by default, which is slow to choose on a CPU. The paper also reports a hundredth.
QUICK_CORESET = 0.01
FULL_SIZE = 4096


def nearest_neighbour(patches: Array) -> Callable[[Array], Array]:
    """The distance to a greedy tenth of the patches, chosen in a random projection."""
    bank = torch.tensor(patches).float()
    view = bank @ torch.randn(
        bank.shape[1], CORESET_WIDTH, generator=torch.Generator().manual_seed(0)
    )
    chosen = [0]
    apart = torch.full((len(bank),), torch.inf)
    lengths = view.square().sum(1)
    while len(chosen) < min(CORESET * len(bank), MAX_CORESET):
        apart = apart.minimum(lengths + lengths[chosen[-1]] - view @ (2 * view[chosen[-1]]))
        chosen.append(int(apart.argmax()))
    bank = bank[chosen]
    return lambda grid: (
        torch.cdist(torch.tensor(grid).flatten(0, 1).float(), bank)
        .amin(1)
        .view(grid.shape[:2])
        .numpy()
    )


def agreement_of(
    test: ImageFolder, scores: Iterable[float], maps: Sequence[Array]
) -> LabelAgreement:
    """Set each photo's score and map beside its label and mask."""
    agreement = LabelAgreement(test.root, float(np.median(maps[0])))
    for path, score, surprises in zip(test.paths, scores, maps, strict=True):
        agreement.add(path, score, surprises)
    return agreement


@torch.no_grad()
def by_anomalib(root: Path, quick: bool, seed: int) -> dict[str, float]:
    """Image and pixel AUROC of its ``Patchcore``, with its own backbone and preprocessing."""
    from anomalib.models import Patchcore

    torch.manual_seed(seed)
    module = Patchcore()
    good = ImageFolder(root / "train" / "good")
    test = ImageFolder(inspection_sets.to_score(root))

    def inputs(folder: ImageFolder) -> Iterator[torch.Tensor]:
        for image in folder.images(FULL_SIZE, None):
            yield module.pre_processor.transform(to_tensor(image.convert("RGB"))[None])

    model = module.model.train()
    for batch in inputs(good):
        model(batch)
    model.subsample_embedding(QUICK_CORESET if quick else module.coreset_sampling_ratio)
    found = [*map(model.eval(), inputs(test))]
    maps = [each.anomaly_map[0, 0].numpy() for each in found]
    return agreement_of(test, [float(each.pred_score) for each in found], maps).measures()
