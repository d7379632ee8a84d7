"""Comparing the results of runs, bit for bit."""

from safetensors.torch import load_file


def weights(folder):
    (file,) = folder.glob("*.safetensors")
    return {name: tensor.float().numpy().tobytes() for name, tensor in load_file(file).items()}
