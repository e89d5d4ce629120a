"""Write each program's graph and source into docs/programs.md. Run it after changing a program. It needs Graphviz."""

import inspect
import re
from pathlib import Path

import numpy as np
import numpyro

import ppl_models as ppl

DOCS = Path(__file__).parents[1]
COUNTS = ppl.simulate_interactions(40, 6).data
VISITS = ppl.Interactions(COUNTS.binarize().matrix, unit=np.arange(40) // 2)
CORPUS = ppl.simulate_corpus(4, 20).corpus
PROGRAMS = {
    "zero_inflated_embedding": ppl.ZIE(2).program(COUNTS),
    "occupancy": ppl.ZIE(0, ppl.Bernoulli(), ppl.Occupancy()).program(VISITS),
    "embedding_of_text": ppl.ZIE(2).program(CORPUS),
    "multinomial_embedding": ppl.ZIE(2, ppl.Multinomial()).program(CORPUS),
    "mmsg_topic_model": ppl.MMSGTopicModel(2).program(CORPUS),
    "mmsg": ppl.MMSG(2, 2).program(CORPUS),
    "skip_gram_topic_model": ppl.SkipGramTopicModel().program(CORPUS),
    "skip_gram": ppl.SkipGram(2).program(CORPUS),
}


def source_block(block: re.Match[str]) -> str:
    program, _ = PROGRAMS[block["name"]]
    return f"```py\n{inspect.getsource(program)}```"


(DOCS / "programs").mkdir(exist_ok=True)
for name, (program, args) in PROGRAMS.items():
    (DOCS / "programs" / f"{name}.svg").write_bytes(numpyro.render_model(program, args).pipe(format="svg"))
page = DOCS / "programs.md"
text = re.sub(r"```py\ndef (?P<name>\w+).*?```", source_block, page.read_text(encoding="utf-8"), flags=re.DOTALL)
page.write_text(text, encoding="utf-8")
