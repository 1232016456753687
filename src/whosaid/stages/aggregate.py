"""Give graders their heads and write the grades as TFRecords, unless the cache has them."""

from pathlib import Path

from whosaid.config import Config
from whosaid.core import messages
from whosaid.data.prepared import Records
from whosaid.data.snapshot import Snapshot
from whosaid.stages.questions import each_question_and_jointly
from whosaid.training.features.grade_records import write_grade_records
from whosaid.training.keys import StageCache


@each_question_and_jointly
def aggregate(config: Config, cache_uri: str, snapshot_dir: Path, records_dir: Path) -> None:
    earlier = StageCache("aggregate", config, cache_uri, snapshot_dir)
    if not earlier.restore(records_dir):
        write_grade_records(config, Snapshot.load(snapshot_dir), records_dir)
        earlier.keep(records_dir)
    records = Records.load(records_dir)
    sharing = sum(grader.head == records.own_heads for grader in records.graders)
    messages.progress(
        f"{records.own_heads:,} graders have their own head ({records.min_images:,} images or more), "
        f"{sharing:,} share one; {records.repeat_grades:,} repeat grades collapsed"
    )
