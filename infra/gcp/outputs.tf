output "cluster" {
  description = "The config's cluster section."
  value = {
    project          = var.project
    region           = var.region
    pipeline_root    = "${google_storage_bucket.pipeline.url}/pipeline"
    image_repository = google_artifact_registry_repository.images.registry_uri
    service_account  = google_service_account.pipeline.email
  }
}
