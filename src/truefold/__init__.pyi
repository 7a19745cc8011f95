# The public names. `__init__.py` reads this file, and loads each on first use.

from .api import audit as audit
from .api import compare as compare
from .api import contrast as contrast
from .api import evaluate as evaluate
from .audits.features.check import FeatureCheck as FeatureCheck
from .audits.features.check import assert_no_leaks as assert_no_leaks
from .audits.features.check import check_features as check_features
from .audits.files.audit import FolderAudit as FolderAudit
from .audits.table import Audit as Audit
from .checker.check import Check as Check
from .checker.check import check as check
from .core.errors import InputError as InputError
from .core.findings import Finding as Finding
from .core.findings import Impact as Impact
from .evaluation.comparison import Comparison as Comparison
from .evaluation.contrast import Contrast as Contrast
from .evaluation.information_criteria import information_criteria as information_criteria
from .evaluation.result import Result as Result
from .holdout.scoring import Look as Look
from .holdout.scoring import test as test
from .holdout.split import Split as Split
from .holdout.split import split as split
from .holdout.unsealing import unseal as unseal
from .search.feature_selection import BackwardSelection as BackwardSelection
from .search.feature_selection import EvolutionarySelection as EvolutionarySelection
from .search.feature_selection import ForwardSelection as ForwardSelection
from .search.grid import RandomSearch as RandomSearch
from .splits.rules.holdout import Holdout as Holdout
from .splits.rules.kfold import KFold as KFold
from .splits.rules.leave_one_out import LeaveOneOut as LeaveOneOut
from .splits.rules.walk_forward import WalkForward as WalkForward
from .tracing.tracer import Tracing as Tracing
from .tracing.tracer import trace as trace

__version__: str
