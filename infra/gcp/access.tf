locals {
  account = google_service_account.pipeline.member
  # Vertex AI and Dataflow offer these roles on a project only.
  project_roles = concat(["aiplatform.user"], var.dataflow ? ["dataflow.developer", "dataflow.worker"] : [])
}

resource "google_project_iam_member" "services" {
  for_each = toset(local.project_roles)
  project  = var.project
  role     = "roles/${each.key}"
  member   = local.account
}

resource "google_storage_bucket_iam_member" "pipeline" {
  for_each = toset(["objectUser", "legacyBucketReader"])
  bucket   = google_storage_bucket.pipeline.name
  role     = "roles/storage.${each.key}"
  member   = local.account
}

resource "google_storage_bucket_iam_member" "data" {
  for_each = var.data_buckets
  bucket   = each.key
  role     = "roles/storage.objectViewer"
  member   = local.account
}

resource "google_artifact_registry_repository_iam_member" "pull" {
  repository = google_artifact_registry_repository.images.name
  role       = "roles/artifactregistry.reader"
  member     = local.account
}

# The secrets are made outside Terraform, so that its state holds no value of theirs.
resource "google_secret_manager_secret_iam_member" "read" {
  for_each  = var.secrets
  secret_id = each.key
  role      = "roles/secretmanager.secretAccessor"
  member    = local.account
}

resource "google_service_account_iam_member" "submitters" {
  for_each           = var.submitters
  service_account_id = google_service_account.pipeline.name
  role               = "roles/iam.serviceAccountUser"
  member             = each.key
}

# The preprocessing task starts Dataflow workers under its own account.
resource "google_service_account_iam_member" "dataflow" {
  count              = var.dataflow ? 1 : 0
  service_account_id = google_service_account.pipeline.name
  role               = "roles/iam.serviceAccountUser"
  member             = local.account
}
