import pytest
import torch


@pytest.fixture(scope="package")
def reference_models():
    """Randomly initialized miniatures of Whisper's encoder and w2v-BERT, as transformers implements them."""
    from transformers import Wav2Vec2BertConfig, Wav2Vec2BertModel, WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    torch.manual_seed(0)
    whisper = WhisperConfig(
        d_model=64,
        encoder_layers=9,
        encoder_attention_heads=1,
        encoder_ffn_dim=64,
        max_source_positions=100,
        init_std=0.1,
    )
    w2v_bert = Wav2Vec2BertConfig(
        hidden_size=64, num_hidden_layers=12, num_attention_heads=1, intermediate_size=64, initializer_range=0.1
    )
    return {"whisper": WhisperEncoder(whisper).eval(), "w2v-bert": Wav2Vec2BertModel(w2v_bert).eval()}


@pytest.fixture(scope="package")
def load_miniature_weights(reference_models):
    def load_weights(name, *_):
        if name == "w2v-bert":
            return reference_models[name].state_dict()
        return {f"model.encoder.{key}": value for key, value in reference_models["whisper"].state_dict().items()}

    return load_weights
