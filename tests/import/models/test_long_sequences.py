"""Each family against transformers on a sequence of several pages and runs: at once, token by token, and going back."""

import numpy as np
import pytest

import planish as package
from support import small_models as small

pytestmark = pytest.mark.transformers

TOKENS = [int(token) for token in np.random.RandomState(2).randint(3, small.VOCABULARY, 331)]
# The others have learnt positions or scale by the length, or have nothing that these lack.
NAMES = list(small.VARIANTS)[list(small.VARIANTS).index("mixtral") :]


@pytest.mark.parametrize("name", NAMES)
def test_prefill_decoding_and_going_back_give_the_logits_of_transformers(tmp_path, name):
    import torch

    config, weights, _ = small.recorded(name)
    small.write_folder(tmp_path, config, weights)
    oracle = small.class_for(config).from_pretrained(tmp_path, **small.PLAIN_CODE)
    model = package.load_language_model(tmp_path, context=512, threads=2)

    def check(tokens, lengths):
        with torch.no_grad():
            expected = oracle(torch.tensor([tokens]), use_cache=False).logits[0].numpy()
        for length in lengths:
            np.testing.assert_allclose(model.logits(tokens[:length]), expected[length - 1], rtol=0, atol=1e-3)

    check(TOKENS, [301, *range(302, 332), 270, 65, 331, *range(1, 70)])
    for kept in (300, 257, 130, 5):
        model.logits(TOKENS)
        check(TOKENS[:kept] + TOKENS[:-20:-1], [kept + 17, kept + 18])
