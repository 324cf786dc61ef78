import json
import re

import numpy as np
import pandas as pd
import pytest
import transformers

from encoder_probe.experiments.plates import analysis, llm_judge
from encoder_probe.scores.stats import answered
from encoder_probe.stimuli.plates.questions import answer_text, read_questions
from encoder_probe.store.replies import read_replies
from jobs.support.loopback_api import completion, serving


@pytest.fixture
def run(command, plate_study):
    return lambda *settings, **more: command("stage=plates", "plates.size=40", f"out={plate_study}", *settings, **more)


def table(out, name):
    return pd.read_csv(out / "report" / "tables" / f"plates_{name}.csv")


@pytest.mark.slow
def test_scores_ratings_and_correlations_reach_the_report(run, graded, plate_study, tmp_path, browse):
    assert run("vlm=baselines", "plates.repeats=2").code == 0
    cube = graded(plate_study, "plates")
    assert cube.sizes["question"] == (40 + 6) * 2 * 2
    assert set(cube.task.values) == {"CVTE", "CVTH"}
    assert (cube.correct.sel(model="baseline:oracle") == 1).all()
    assert cube.correct.sel(model="baseline:random").mean() < 0.2

    sheet_path = tmp_path / "sheet.csv"
    assert run(f"plates.sheet={sheet_path}").code == 0
    assert "may hold ratings" in run(f"plates.sheet={sheet_path}").text
    assert "baseline" not in sheet_path.read_text()
    sheet = pd.read_csv(sheet_path, dtype=str).head(4)
    sheet.assign(rating=[1, 1, 0, 0]).to_csv(tmp_path / "first.csv", index=False)
    sheet.assign(rating=["Yes", "yes", "NO", "no"]).to_csv(tmp_path / "second.csv", sep=";", encoding="utf-8-sig")
    third = (
        sheet.assign(rating=["TRUE", "FALSE", "FALSE", "0.0"]).rename(columns=str.upper).to_csv(sep="\t", index=False)
    )
    (tmp_path / "third.csv").write_text(f"My ratings\n\n{third}\t\t\n", encoding="utf-16", newline="\r\n")
    (tmp_path / "other.csv").write_text(
        "Model;MMBench;MMStar\nOracle;80,5;\nbaseline:random;20;1\nalways_a;30;2\ngpt;1;1\n"
    )
    raters = ",".join(str(tmp_path / f"{name}.csv") for name in ("first", "second", "third"))
    assert run(f"plates.ratings=[{raters}]", f"plates.benchmarks={tmp_path / 'other.csv'}", report=True).code == 0

    # Agreement is (1 + 1/3 + 1 + 1) / 4; five of twelve votes say correct.
    chance = (5 / 12) ** 2 + (7 / 12) ** 2
    assert table(plate_study, "raters").values.tolist() == [
        pytest.approx([4, 4, 1, 5 / 6, (5 / 6 - chance) / (1 - chance)])
    ]
    tasks = table(plate_study, "tasks").query("task == 'CVTE'").set_index("model")
    assert (tasks.answered == 80).all()  # controls are left out
    ours = tasks.accuracy[["baseline:oracle", "baseline:random", "baseline:always_a"]]
    r = table(plate_study, "benchmarks").query("task == 'CVTE'").pearson_r.tolist()
    assert r == pytest.approx([np.corrcoef(ours, [80.5, 20, 30])[0, 1], np.nan], nan_ok=True)
    page = browse(plate_study)
    for words in ("synonyms", "match no one model here: gpt", "Example plates"):
        assert words in page.inner_text("#plates")
    assert page.locator("#plates-browser tbody tr").count() == 3


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("item0,1", "not an item"),
        ("{0},maybe", "not 1, 0, yes or no"),
        ("{0},1\n{0},0", "both 1 and 0"),
        ("{0},", "no ratings"),
    ],
)
def test_bad_ratings_are_refused_and_nothing_is_imported(run, plate_study, tmp_path, rows, message):
    run("vlm=baseline:always_a", "limit=1", "array_task=0")
    run(f"plates.sheet={tmp_path / 'sheet.csv'}")
    (tmp_path / "rater.csv").write_text("item,rating\n" + rows.format(pd.read_csv(tmp_path / "sheet.csv")["item"][0]))
    outcome = run(f"plates.ratings={tmp_path / 'rater.csv'}")
    assert (outcome.code, (plate_study / "plates-ratings").exists()) == (2, False)
    assert message in outcome.text


def test_a_hosted_judge_is_asked_each_case_once_and_compared(run, command, graded, plate_study):
    def lenient_on_numbers(request):
        return completion("Yes" if "Number" in request.question[1] else "No.")

    with serving(lambda _: (503, {}, b"")) as api:
        settings = ("vlm=baseline:oracle", "limit=20", "plates.repeats=2", "plates.tasks=cvte", "array_task=0")
        settings += ("judge.model=openai:judge", f"judge.base_url={api.url}", "judge.key_env=NO_KEY", "api.retries=0")
        assert run(*settings).code == 1
        assert "0 done" in command("stage=status", f"out={plate_study}").text
        api.respond, api.requests = lenient_on_numbers, []
        assert run(*settings).code == run(*settings).code == 0
    cube = graded(plate_study, "plates")
    assert len(api.requests) == len(set(cube.truth.values)) < 20
    assert cube.judge.item() == "openai:judge"
    assert (cube.correct_llm == (cube.category == "number")).all()
    (task,) = analysis.by_task(answered(cube)).itertuples()
    assert 0 < task.llm == task.llm_agreement < 1  # the oracle is always right
    row = analysis.judge_agreement(answered(cube)).iloc[0]
    assert (row.second, row.agreement, row.cohen_kappa) == ("LLM", cube.correct_llm.mean(), 0)


def test_the_judge_does_not_depend_on_file_times(run, graded, plate_study):
    with serving(lambda request: completion(request.body["model"])) as api:
        for judge in ("yes", "no"):
            settings = (f"judge.model=openai:{judge}", f"judge.base_url={api.url}", "limit=20")
            assert run("vlm=baseline:oracle", *settings, "array_task=0").code == 0
    assert run("vlm=baseline:oracle", "limit=20", "array_task=0").code == 0
    for newest in plate_study.glob("plates-judgements/*.jsonl"):
        newest.touch()
        assert graded(plate_study, "plates").judge.item() == "openai:no"


def test_the_sheet_has_the_replies_of_the_model_that_its_command_names(run, no_workers, tmp_path):
    with serving(lambda _: (503, {}, b"")) as api:
        settings = ("vlm=openai:new", f"api.base_url={api.url}", "api.retries=0", f"plates.sheet={tmp_path / 's.csv'}")
        assert (run(*settings, "limit=3").code, (tmp_path / "s.csv").exists()) == (1, False)
        api.respond = lambda _: completion("a walrus")
        assert run(*settings, "limit=3").code == 0
    assert (tmp_path / "s.csv").read_text().count("a walrus") == 3


@pytest.mark.hub
def test_a_local_judge_says_what_the_librarys_own_pipeline_says(run, graded, plate_study):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    assert run("vlm=baseline:random", "limit=3", f"judge.model=hf:{name}", "device=cpu", "array_task=0").code == 0
    replies, verdicts = (read_replies(next(plate_study.glob(f"plates-{kind}/*"))) for kind in ("replies", "judgements"))
    pipeline = transformers.pipeline("text-generation", name, dtype="float32", device="cpu")
    questions, expected = {each.id: each for each in read_questions(plate_study / "plates-questions", 1)}, {}
    for key, line in replies.items():
        case = llm_judge.case_for(questions[key], line)
        assert f"shows: {questions[key].entry['answer'][0]}" in case.prompt
        (output,) = pipeline([{"role": "user", "content": case.prompt}], max_new_tokens=6, do_sample=False)
        said = output["generated_text"][-1]["content"]
        assert verdicts[case.id].text == said
        expected[key] = {"yes": 1, "no": 0}.get(re.match(r"\w*", said.lower())[0], np.nan)
    assert np.isfinite(list(expected.values())).any()
    np.testing.assert_equal(graded(plate_study, "plates").correct_llm[0].to_series().to_dict(), expected)


def test_cohens_kappa_on_paper():
    # They agree on 35 of 50, and would by chance on 25.
    first, second = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [20, 5, 10, 15], axis=1).astype(float)
    answers = pd.DataFrame({"correct": first, "correct_llm": second, "correct_human": np.nan, "meteor": np.nan})
    assert analysis.judge_agreement(answers)[["agreement", "cohen_kappa"]].values.tolist() == [
        pytest.approx([0.7, 0.4])
    ]
    assert analysis.judge_agreement(answers.assign(correct=1.0, correct_llm=1.0)).cohen_kappa.isna().all()


def test_with_no_model_the_stage_only_makes_the_plates(command, tmp_path):
    assert command("stage=plates", "plates.size=5", f"out={tmp_path}").code == 0
    manifest = json.loads((tmp_path / "plates-questions" / "manifest.json").read_text())
    assert [(tmp_path / "plates-questions" / plate["image"]).exists() for plate in manifest["plates"]] == [True] * 5
    assert "another protocol" in command("stage=plates", "plates.size=6", f"out={tmp_path}").text


def test_only_the_plates_that_are_asked_are_drawn_and_studies_that_drew_others_merge(command, graded, plates, tmp_path):
    def ask(out, category):
        settings = ("stage=plates", "plates.size=40", "plates.tasks=cvte", "limit=2", "array_task=0")
        assert command(*settings, "vlm=baseline:oracle", f"plates.categories={category}", f"out={out}").code == 0
        return {path.relative_to(out / "plates-questions"): path.read_bytes() for path in out.glob("*/*/*.png")}

    first, second = ask(tmp_path / "a", "number"), ask(tmp_path / "b", "animal")
    assert (len(first), len(second)) == (2, 2)
    assert all(png == (plates / name).read_bytes() for name, png in (first | second).items())
    assert command("stage=merge", f"sources={tmp_path / 'b'}", f"out={tmp_path / 'a'}", "report=false").code == 0
    assert graded(tmp_path / "a", "plates").correct.values.tolist() == [[1] * 4]


def test_a_figure_named_only_in_the_reasoning_counts_for_nothing(run, graded, plate_study):
    truths = {
        (each.image_sha256, each.prompt): answer_text(each.entry)
        for each in read_questions(plate_study / "plates-questions", 1)
    }

    def reply(request):
        names = (truths[request.question], "a zebra")[:: 1 if request.body["model"] == "wrong" else -1]
        return completion("<think>It is {}.</think>I see {}.".format(*names))

    with serving(reply) as api:
        for task in (0, 1):
            run(
                "vlm=openai:right,openai:wrong",
                "limit=10",
                f"api.base_url={api.url}",
                "api.key_env=NO_KEY",
                f"array_task={task}",
            )
    assert graded(plate_study, "plates").correct.mean("question").values.tolist() == [1, 0]


@pytest.fixture
def rate(run, graded, plate_study, tmp_path):
    """Saves one rating of the only reply under each name, imports them, and gives the outcome and the votes."""
    run("vlm=baseline:always_a", "limit=1", "array_task=0")
    run(f"plates.sheet={tmp_path / 'blank.csv'}")

    def save_and_import(ratings):
        for name, rating in ratings.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            pd.read_csv(tmp_path / "blank.csv").assign(rating=rating).to_csv(tmp_path / name)
        outcome = run(f"plates.ratings=[{','.join(str(tmp_path / name) for name in ratings)}]")
        cube = graded(plate_study, "plates")
        return outcome, (cube.raters_saying_correct.item(), cube.raters.item())

    return save_and_import


def test_sheets_with_one_name_are_different_raters_and_the_same_sheet_is_a_correction(rate, plate_study):
    assert rate({"a/sheet.csv": 1})[1] == (1, 1)
    assert rate({"b/sheet.csv": 0})[1] == (1, 2)
    assert rate({"c/sheet.csv": 1, "d/sheet.csv": 1, "a/sheet.csv": 1})[1] == (3, 4)
    outcome, votes = rate({"a/sheet.csv": 0})
    assert ("corrects 1 of" in outcome.text, votes) == (True, (2, 4))
    assert sum("replaced" in path.read_text() for path in plate_study.glob("plates-ratings/*")) == 1


def test_a_sheet_that_has_moved_neither_counts_twice_nor_replaces_a_rater(rate, tmp_path):
    rate({"a/sheet.csv": 1})
    (tmp_path / "a" / "sheet.csv").unlink()
    outcome, votes = rate({"b/sheet.csv": 0})
    assert (outcome.code, "rename it" in outcome.text, votes) == (2, True, (1, 1))
    assert rate({"b/sheet.csv": 1})[1] == (1, 1)


def test_odd_replies_go_out_in_the_sheet_and_come_back_rated(run, graded, plate_study, tmp_path):
    texts = ["a\rb", "half \ud83d", 'x", ' * 50_000]
    replies = iter(texts)
    with serving(lambda _: completion(next(replies))) as api:
        settings = (f"api.base_url={api.url}", "api.key_env=NO_KEY", "api.concurrency=1", "array_task=0")
        assert run("vlm=openai:odd", "limit=3", *settings).code == 0
    assert run(f"plates.sheet={tmp_path / 'sheet.csv'}").code == 0
    pd.read_csv(tmp_path / "sheet.csv").assign(rating=0).to_csv(tmp_path / "sheet.csv", index=False)
    assert run(f"plates.ratings={tmp_path / 'sheet.csv'}", report=True).code == 0
    assert graded(plate_study, "plates").raters.values.tolist() == [[1, 1, 1]]
