"""The question that a run's review page asks."""

from memefuse.pipeline.data.questions import Question, classes_question, policy_question
from memefuse.pipeline.data.tasks import TASK_CLASSES
from memefuse.pipeline.runs.saved_run import SavedRun
from memefuse.pipeline.stages.policy import RANK


def question_of(run: SavedRun) -> Question:
    record = run.record
    stage = record.stages.get(RANK.stage)
    if tuple(record.classes) == TASK_CLASSES:
        return Question(next(iter(record.tasks), run.folder.name.removeprefix("task-")))
    is_ruled = stage and len(record.classes) == 2
    policy = policy_question(stage.identity["settings"]) if stage and is_ruled else None
    return policy or classes_question(record.classes)
