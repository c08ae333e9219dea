"""The dequantized model's log-probabilities, in fp32. It holds a few layers at a time, so a model
that fits the GPU only quantized can be run whole."""

import itertools
from collections import deque
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn

from serving.checkpoints import Checkpoint

Text = tuple[int, ...]
LAYERS_AHEAD = 3  # drawing a layer's weights takes longer than running it


@torch.no_grad()
def log_probabilities(
    checkpoint: Checkpoint, texts: Iterable[Text], device: str
) -> dict[Text, Tensor]:
    """Of each token but the first."""
    model, texts = checkpoint.empty_model(), list(dict.fromkeys(texts))
    body, names = model.model, {module: name for name, module in model.named_modules()}
    body.rotary_emb.to(device)
    parts = [body.embed_tokens, *body.layers, body.norm, model.lm_head]

    def draw(part: nn.Module) -> dict[str, Tensor]:
        return {
            name: checkpoint.values(f"{names[part]}.{name}", parameter.shape, device)
            for name, parameter in part.named_parameters()
        }

    with ThreadPoolExecutor(LAYERS_AHEAD) as pool:
        jobs = (pool.submit(draw, part) for part in parts)
        drawn = deque(itertools.islice(jobs, LAYERS_AHEAD))

        def load(part: nn.Module, *_: object) -> None:
            part.load_state_dict(drawn.popleft().result(), assign=True)
            drawn.extend(itertools.islice(jobs, 1))

        def unload(part: nn.Module, *_: object) -> None:
            part.to("meta")

        for part in parts[:-1]:
            part.register_forward_pre_hook(load)
            part.register_forward_hook(unload)
        rows = [torch.tensor(text, device=device) for text in texts]
        padded = nn.utils.rnn.pad_sequence(rows, batch_first=True)  # no token sees those after it
        states = body(padded, use_cache=False).last_hidden_state
        load(model.lm_head)

    def chosen(row: Tensor, state: Tensor) -> Tensor:
        logits: Tensor = model.lm_head(state[: len(row) - 1])
        return logits.log_softmax(-1).gather(1, row[1:, None])[:, 0].cpu()

    return dict(zip(texts, map(chosen, rows, states), strict=True))
