"""Infers a Product from file content, and maps content with the YAML that was suggested."""

import io

from shared.adapters.jq import SubprocessJqRunner
from shared.common.time import format_ticks
from shared.config.loader import dump_document, parse_documents, validate_document_data
from shared.inference import infer_product
from shared.inference.suggestion import ProductSuggestion, format_suggestion_yaml
from shared.mapping.table_mapper import map_file
from shared.ports import InputFile
from tests.mapping.harness import NOW

ALWAYS_ASKED_FIELDS = {"digitalTwins", "mapping.modelId"}
JQ_RUNNER = SubprocessJqRunner()


def make_input_file(content, name="f.csv"):
    return InputFile(name, lambda: io.BytesIO(content.encode() if isinstance(content, str) else content))


def format_reading(reading):
    """Return `TIME ID KEY=VALUE`, without the id if it is the placeholder."""
    text = f"{format_ticks(reading['time'])[:16]} {reading['id']} {reading['key']}={reading['value']}"
    return text.replace(" TODO", "")


class InferenceHarness:
    """The suggestion for one file. `questions` is keyed by the last segment of each field path."""

    def __init__(self, content, name="f.csv"):
        self.source = make_input_file(content, name)
        self.suggestion = infer_product(self.source, now=NOW, jq=JQ_RUNNER)
        self.yaml_text = format_suggestion_yaml(self.suggestion)
        self.mapping = self.suggestion.document["mapping"]
        self.file_options = self.suggestion.document.get("file", {})
        self.questions = {
            question.field.rpartition(".")[2]: question
            for question in self.suggestion.questions
            if question.field not in ALWAYS_ASKED_FIELDS
        }
        self.property_types = {fields["name"]: fields.get("type") for fields in self.mapping.get("properties", ())}

    def map_readings(self, content=None, **answers):
        """Map `content`, or else the original file, and return the formatted readings in line order.

        Each of `answers` sets the field of the question with that name, so an unasked question raises `KeyError`.
        """
        answered = ProductSuggestion("", dump_document(parse_documents(self.yaml_text, "suggested.yaml")[0]))
        for name, answer in answers.items():
            answered.set_field(self.questions[name].field, answer)
        product = validate_document_data(answered.document, "test")
        source = self.source if content is None else make_input_file(content)
        mapped_file = map_file(product, source, arrival_time=NOW, now=NOW, jq=JQ_RUNNER)
        assert mapped_file.summary.first_rejections == []
        readings = [reading for batch in mapped_file.iter_readings() for reading in batch.to_table().to_pylist()]
        return [format_reading(reading) for reading in sorted(readings, key=lambda reading: reading["line"])]
