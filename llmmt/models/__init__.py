"""Loading, saving and speeding up Hugging Face models."""

import logging

# PEFT imports bitsandbytes for any adapter. On a CPU with bf16 instructions, that advises trusting
# remote code for a kernel which llmmt never runs.
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
