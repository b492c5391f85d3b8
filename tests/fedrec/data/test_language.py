from dataclasses import replace

import pytest
import transformers
from tokenizers import ByteLevelBPETokenizer

from fedrec.cli.settings import view_for
from fedrec.data.language import ENGLISH, MULTILINGUAL, with_encoder
from fedrec.errors import RecipeError
from fedrec.model.legibility import legible
from fedrec.model.tiny_bert import save_tiny_encoder
from fedrec.recipes import Recipe, load_recipe
from fedrec.runs.manifest import read_manifest
from fedrec.training.checkpointing import fit

TITLES = {
    "th": "ทีมท่าเรือชนะการแข่งขัน",
    "zh": "央行宣布下调存款准备金率",
    "no": "Bystyret sier nei til ny skole i sentrum",
    "pt": "Governo anuncia aumento do salário mínimo",
    "de": "Regierung will die Steuern im Herbst senken",
}


def titled(data, title):
    return replace(data, articles=replace(data.articles, titles=[title] * len(data.articles)))


@pytest.mark.parametrize("title", TITLES.values(), ids=TITLES)
def test_the_titles_choose_the_encoder(data, title):
    english = data.articles.titles
    for titles, name in (
        ([title], MULTILINGUAL),
        (english + 60 * [title], MULTILINGUAL),
        ([*english, title], ENGLISH),
    ):
        assert with_encoder(Recipe(), titles).model.language_model == name


def test_the_choice_is_said_and_recorded(data, small, tmp_path, monkeypatch, capsys):
    data, keys = titled(data, TITLES["de"]), {**small, "language_model": "auto", "rounds": 0}
    view_for(Recipe(**keys), data)
    assert MULTILINGUAL in capsys.readouterr().err
    save_tiny_encoder(data.articles.titles, tmp_path / "german", width=16)
    monkeypatch.setattr("fedrec.data.language.MULTILINGUAL", str(tmp_path / "german"))
    fit(tmp_path / "run", data, Recipe(**keys))
    assert read_manifest(tmp_path / "run").recipe.model.language_model == str(tmp_path / "german")


def test_an_encoder_that_lacks_the_words_is_refused_before_anything_is_written(
    data, small, tmp_path
):
    with pytest.raises(RecipeError, match=r"100% of them are largely tokens .* to auto"):
        fit(tmp_path / "run", titled(data, TITLES["th"]), Recipe(**small))
    assert not (tmp_path / "run").exists()


def test_an_english_encoder_that_spells_out_any_text_is_refused_too(data, tmp_path):
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(data.articles.titles, show_progress=False)
    pieces.save(str(tmp_path / "pieces.json"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(tmp_path / "pieces.json"))
    tokenizer.save_pretrained(tmp_path)
    recipe = Recipe(language_model=str(tmp_path))
    assert legible(recipe, data) == recipe
    with pytest.raises(RecipeError, match="its vocabulary is English, and 100% of them are not"):
        legible(recipe, titled(data, TITLES["no"]))


def test_only_the_papers_recipe_draws_uniform_negatives():
    assert Recipe().training.sampled_negatives == "recent"
    assert load_recipe("fednrm-paper").training.sampled_negatives == "uniform"
