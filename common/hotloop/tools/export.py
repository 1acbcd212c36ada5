"""Write a saved model for other programs: as StableHLO, for timm, or for transformers."""

from hotloop.files import expanded
from hotloop.inputs import InputError
from hotloop.terminal import one_message
from hotloop.tools.images import export as images
from hotloop.tools.text.export import transformers_files
from hotloop.tools.text.trained import is_language_model


def main(prog: str | None = None) -> None:
    args = images.parser(prog, __doc__, "transformers").parse_args()
    with one_message():
        is_text = is_language_model(source := expanded(args.model))
        if args.format and is_text != (args.format == "transformers"):
            raise InputError("--format transformers is a language model's only one, and no other's")
        images.write(transformers_files(source) if is_text else images.files_for(args), args)
