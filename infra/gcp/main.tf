# A bucket, an image repository, and an account for the pipeline that can reach only those.
terraform {
  required_version = ">= 1.6"
  required_providers {
    google = { source = "hashicorp/google", version = "~> 7.0" }
  }
}

provider "google" {
  project = var.project
  region  = var.region
}

resource "google_project_service" "apis" {
  for_each           = toset(concat(["aiplatform", "artifactregistry", "iam", "secretmanager"], var.dataflow ? ["dataflow"] : []))
  service            = "${each.key}.googleapis.com"
  disable_on_destroy = false
}

# Vertex AI puts a run's artifacts below the project's number.
data "google_project" "own" {
  count = var.expire_after_days == null ? 0 : 1
}

resource "google_storage_bucket" "pipeline" {
  name                        = "${var.project}-whosaid"
  location                    = var.region
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"

  # What runs that never finished left behind.
  lifecycle_rule {
    action { type = "Delete" }
    condition {
      age            = 30
      matches_prefix = ["pipeline/cache/checkpoints-", "pipeline/cache/in-transit/", "pipeline/cache/task-records/"]
    }
  }

  # Old runs' artifacts, and fits that no later run has written again. Models lie with MLflow. Prepared items and the
  # encoder stay, because a running run reads them whatever their age.
  dynamic "lifecycle_rule" {
    for_each = var.expire_after_days == null ? [] : [var.expire_after_days]
    content {
      action { type = "Delete" }
      condition {
        age            = lifecycle_rule.value
        matches_prefix = ["pipeline/${data.google_project.own[0].number}/", "pipeline/whosaid-", "pipeline/cache/kept-", "pipeline/cache/test-scores-"]
      }
    }
  }
}

resource "google_artifact_registry_repository" "images" {
  repository_id = "whosaid"
  format        = "DOCKER"
  docker_config { immutable_tags = true }
  depends_on = [google_project_service.apis]
}

resource "google_service_account" "pipeline" {
  account_id   = "whosaid-pipeline"
  display_name = "whosaid's pipeline tasks"
  depends_on   = [google_project_service.apis]
}
