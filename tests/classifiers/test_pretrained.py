"""Building a head's encoder from a saved config."""

import pytest


@pytest.mark.parametrize("model_type", ["bert", "blip_text_model"])
def test_a_strangers_run_is_never_asked_to_run_code(model_type, monkeypatch):
    from memefuse.classifiers.neural.pretrained import build

    asked = []
    monkeypatch.setattr("builtins.input", lambda question: asked.append(question) or "no")
    config = {"model_type": model_type, "hidden_size": 8, "num_attention_heads": 1}
    config |= {"num_hidden_layers": 1, "auto_map": {"AutoModel": "code.Model"}}
    config["attn_implementation"] = "not/a-kernel"
    if model_type == "bert":
        assert type(build(config, None)).__name__ == "BertModel"
    else:  # transformers has its config and no model for it, so it would offer the run's code.
        with pytest.raises(ValueError, match="Unrecognized configuration"):
            build(config, None)
    assert asked == []
