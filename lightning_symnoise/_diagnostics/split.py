"""Reasons to doubt the verdict on a validation or test set."""

from lightning_symnoise._state import CallbackState, SplitRecord, ids_to_array


def diagnose_split(run: CallbackState, record: SplitRecord) -> dict[str, str]:
    notes = {}
    if record.training_data and run.history is not None:
        trained = ids_to_array(run.history.row_index.ids)[run.history.seen.numpy()]
        judged = ids_to_array(record.row_index.ids)[record.seen.numpy()]
        if shared := len(set(trained.tolist()).intersection(judged.tolist())):
            notes["not_held_out"] = (
                f"{shared:,} of these {len(judged):,} rows were trained on, so the network may "
                "have memorised their wrong labels. Use the training set's report for them."
            )
    if record.restarted:
        notes["data_changed"] = (
            "The loader's rows or labels changed during the run. Only the passes since the last "
            "change are in this report."
        )
    if record.not_finite:
        notes["not_finite"] = (
            f"{record.not_finite:,} rows had only NaN or infinite predictions, and count as unseen."
        )
    if record.num_classes == 2 and record.labels[record.seen].unique().tolist() == [-1, 1]:
        notes["signed_labels"] = (
            "No row has label 0, and negative labels count as unlabelled. If the classes are -1 "
            "and 1, "
            'return "labels": labels > 0 under "symnoise".'
        )
    return notes
