"""Data in and out: a manager's imports, exports and erasure, and clinicians' hand-overs."""

from django.urls import URLPattern, URLResolver, include, path

from farm.portal.views import exports, imports, transfers

data = [
    path("", imports.imports, name="imports"),
    path("imports/<int:source>/", imports.one_import, name="import"),
    path("imports/<int:source>/progress/", imports.progress, name="import_progress"),
    path("imports/<int:source>/abandon/", imports.abandon, name="abandon_import"),
    path("imports/<int:source>/undo/", imports.undo, name="undo_import"),
    path("imports/<int:source>/rejected/", exports.rejected, name="rejected_rows"),
    path("templates/<slug:drug>/", exports.empty_file, name="import_template"),
    path("records/", exports.records, name="export_records"),
    path("notes/", exports.notes, name="export_notes"),
    path("nonmem/<slug:drug>/", exports.nonmem, name="export_nonmem"),
    path("erase/", exports.erase, name="erase_patient"),
]
handovers = [
    path("", transfers.handovers, name="handovers"),
    path("<int:transfer>/accept/", transfers.accept, name="accept_handover"),
    path("<int:transfer>/decline/", transfers.decline, name="decline_handover"),
    path("<int:transfer>/withdraw/", transfers.withdraw, name="withdraw_handover"),
]
urlpatterns: list[URLPattern | URLResolver] = [
    path("manage/<int:site>/data/", include(data)),
    path("clinic/<int:site>/hand-overs/", include(handovers)),
    path("clinic/<int:site>/patients/<uuid:patient>/hand-over/", transfers.offer, name="offer_patient"),
]
