"""Estimates of the memory that training needs, and how much work they allow at a time."""

from minitransformer.data.symbols import MAX_SENTENCE_TOKENS
from minitransformer.model import Config
from minitransformer.model.devices import Device
from minitransformer.model.weights import count_parameters
from minitransformer.system.errors import UserError

CPU_PIECE_TOKENS = 2048
CPU_PIECE_BYTES = 170e6  # for each thread. Larger pieces of a wide model are only a little faster


def values_per_token(config: Config) -> int:
    """About how many activations the backward pass needs, for one source and one target token."""
    width = max(config.d_model, config.heads * max(config.d_k, config.d_v))
    return config.layers * (24 * width + 2 * config.d_ff + 3 * 64 * config.heads) + config.vocab_size


def piece_tokens_on_cpu(config: Config) -> int:
    fitting = int(CPU_PIECE_BYTES / (4 * values_per_token(config)))
    return config.piece_tokens or min(CPU_PIECE_TOKENS, max(MAX_SENTENCE_TOKENS, fitting))


def piece_tokens_on_gpu(config: Config, device: Device) -> int:
    """The setting, or else what fits. That goes by the card's size, not what is free, so runs repeat."""
    _, total = device.xp.cuda.Device().mem_info
    parameters = count_parameters(config)
    lasting = (5 * 4 + 2) * parameters  # weights, gradient, its square and two moments; the working copy
    per_token = device.dtype.itemsize * values_per_token(config)
    if (needed := lasting + MAX_SENTENCE_TOKENS * per_token) > total:
        raise UserError(
            f"training {parameters:,} parameters needs about {needed / 1e9:,.1f} GB of memory, "
            f"and the GPU has {total / 1e9:,.1f} GB: lower layers, d_model or d_ff"
        )
    return config.piece_tokens or max(MAX_SENTENCE_TOKENS, int(0.7 * (total - lasting) / per_token))
