from file_helpers import in_own_folder, parts, tuned_decoder, tuned_encoder  # noqa: F401
