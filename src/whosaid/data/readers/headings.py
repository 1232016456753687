"""What the words of a heading say about its column."""

import re

from whosaid.data.readers.columns import GRADER_WORDS, REFERENCE_GRADES, squeezed


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_RESULTS = f"{REFERENCE_GRADES.replace(' ', '|')}|consensus|majority(vote)?|final|aggregated?"
_NEVER_A_GRADER = re.compile(
    f"({_RESULTS}|true|split|fold|patient|site|camera|eye|sex"
    "|age|date|notes?|comments?|mean|median|total|count|n|target|expected|actual|mv|worst|highest|lowest"
    "|maximum|minimum|range|variance|unanimous|disagree|n?votes|round|session|set|year|(in|ex)cluded?|redcap.*"
    "|graderkind|graderfamily|resolved|overall|combined|merged|pooled|verdict|outcome|result|winner|most(common|frequent)|maj(vote)?)"
    "(id|grade|label|standard|no|code)?"
)
# Said of a grade or of the grading, or worked out from the grades.
ABOUT_A_GRADE = _words(
    "confidence conf confident certainty certain uncertainty uncertain sure unsure difficulty complete completed "
    "status done finished progress time timestamp seconds secs minutes duration latency date quality gradable "
    "gradability ungradable comment comments note notes remark remarks flag flagged reviewed checked verified valid "
    "gold truth gt reference consensus majority final adjudicated agreement agree agreed disagreement discordant "
    "correct match diff difference mean median average avg std sum total prob probability entropy "
    "mode true prediction predicted pred num raters graders annotators readers "
    "adjudication arbitrated arbitration modal plurality votes conflict discrepancy"
)
_NO_PERSON = re.compile(f"({_RESULTS})(grade|label|standard)?")
# Where a picture comes from, or a grader.
PLACES = _words("site centre center hospital clinic batch cohort group arm")
# Said of the picture or the patient.
MEASURES = PLACES | _words(
    "width height size area length depth weight volume diameter brightness contrast blur sharpness focus clarity "
    "artifact artefact age sex gender camera device scanner visit fold split referable lesions "
    "priority version order index laterality side left right edema oedema dme amd glaucoma cataract "
    "effusion consolidation atelectasis pneumothorax fracture nodule drusen "
    "exudates hemorrhage haemorrhage exposure illumination noise resolution "
    "retinopathy maculopathy gleason isup "
    "pneumonia cardiomegaly diabetes diabetic hypertension smoker smoking dilated"
)
EYES = _words("od os le re")  # or initials
GRADES = _words("grade grades label labels class rating diagnosis score answer response severity category")
COUNTS = _words("count counts votes n num freq frequency prob probability pct percent share")
_MEANINGFUL = ABOUT_A_GRADE | MEASURES | GRADES
_PERSON = f"({GRADER_WORDS.replace(' ', '|')})"
_BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z\d])(?=[A-Z][a-z])")
# In capitals and without a full stop, DR is a disease.
_ADDRESS_OR_TITLED_NAME = re.compile(
    r"[\w.+-]{1,64}@[\w-]+(\.[^\W_]+)+|\b(Dr|Prof|Mrs?|Ms)(\. ?| )[A-Z][a-z]+|(?i:\b(dr|prof|mrs?|ms)\. [a-z]+)"
)
_PERSON_AND_NUMBER = re.compile(rf"\b{_PERSON} (\d+|[a-z])\b")
_NUMBERED_PERSON = re.compile(f"{_PERSON}(\\d+|[a-z])?|([rgaw]|doc|obs|ann|rad)\\d+")
_PROFESSIONS = _words("specialist ophthalmologist optometrist clinician resident fellow consultant nurse prof reading")
_REPEAT = re.compile(
    r"[a-z]|(r|t|v|round|read|reading|session|pass|run|rep|day|week)?\d*|first|second|again|pre|post|before|after"
    "|re(peat|grade|test|read)|(un)?(aided|assisted)"
)
_CLASS = re.compile(r"yes|no|pos(itive)?|neg(ative)?|(ab)?normal|healthy|mild|moderate|severe|benign|malignant")
_ITEM = re.compile(r"(q|qid|question|item|image|img|picture|pic|photo|case|slide|scan|sample|task|stimulus)\d")


def words_of(heading: str) -> tuple[str, ...]:
    """`Rater 1` and `rater_1` are the one word rater1, and `conf2` is two. So is `Dr. Gold confidence`."""
    heading = _ADDRESS_OR_TITLED_NAME.sub(lambda name: squeezed(name[0]), heading)
    spaced = _BETWEEN_WORDS.sub(" ", heading).casefold()
    if " " in spaced:
        spaced = _PERSON_AND_NUMBER.sub(r"\1\2", spaced)
    words: list[str] = []
    for word in spaced.split():
        stem = word.rstrip("0123456789")
        words += [stem, word.removeprefix(stem)] if stem != word and len(stem) > 2 and stem in _MEANINGFUL else [word]
    return tuple(words)


def is_never_a_grader(heading: str) -> bool:
    return bool(_NEVER_A_GRADER.fullmatch(squeezed(heading)))


def names_a_result(grader: str) -> bool:
    """Such as `consensus`, but not the initials GT."""
    return len(grader) > 2 and bool(_NO_PERSON.fullmatch(squeezed(grader)))


def says_what_it_is(heading: str) -> bool:
    return is_never_a_grader(heading) or not _MEANINGFUL.isdisjoint(words_of(heading))


def names_a_grader(words: tuple[str, ...]) -> bool:
    return any(map(_NUMBERED_PERSON.fullmatch, words))


def people_in(words: tuple[str, ...]) -> set[str]:
    return {word for word in words if word in _PROFESSIONS or _NUMBERED_PERSON.fullmatch(word)}


def is_a_numbered_grader(text: str) -> bool:
    """Spelt out, as in `rater 3`, for `R3` may be a picture."""
    return bool(re.fullmatch(rf"{_PERSON}\d+", squeezed(text)))


def names_a_class(heading: str) -> bool:
    return bool(_CLASS.fullmatch(squeezed(heading)))


def names_a_repeat(word: str) -> bool:
    return bool(_REPEAT.fullmatch(word))


def names_an_item(heading: str) -> bool:
    return bool(_ITEM.match(squeezed(heading))) and not names_a_grader(words_of(heading))
