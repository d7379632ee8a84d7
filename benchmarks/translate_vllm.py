"""vLLM's side of translate.py, run by the Python that has vLLM: a JSON line in, a JSON line out."""

import json
import os
import sys


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # vLLM logs to standard output
    # One process, so that nothing outlives this one, and no core is spent on polling.
    os.environ |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_NO_USAGE_STATS": "1"}
    from vllm import LLM
    from vllm.sampling_params import BeamSearchParams, SamplingParams

    llm = LLM(**json.loads(sys.argv[1]))
    for line in sys.stdin:
        prompts, limits, stops, beam = json.loads(line)
        inputs = [{"prompt_token_ids": prompt} for prompt in prompts]
        if beam > 1:  # it takes one limit for a call, and no stop token but the tokenizer's
            found = llm.beam_search(inputs, BeamSearchParams(beam, max(limits), not stops))
            outputs = [x.sequences[0].tokens[len(p) :] for x, p in zip(found, prompts, strict=True)]
        else:
            greedy = {"temperature": 0, "ignore_eos": True, "detokenize": False}
            each = [SamplingParams(max_tokens=n, stop_token_ids=stops, **greedy) for n in limits]
            outputs = [
                list(x.outputs[0].token_ids) for x in llm.generate(inputs, each, use_tqdm=False)
            ]
        print(json.dumps(outputs), file=answers, flush=True)


if __name__ == "__main__":
    main()
