variable "project" {
  type = string
}

variable "region" {
  type    = string
  default = "us-central1"
}

variable "data_buckets" {
  description = "Buckets with grades and pictures. The pipeline may only read them."
  type        = set(string)
  default     = []
}

variable "secrets" {
  description = "Ids of the secrets that cluster.secrets names."
  type        = set(string)
  default     = []
}

variable "submitters" {
  description = "Who may start runs as the pipeline's account, as user:ADDRESS or group:ADDRESS."
  type        = set(string)
  default     = []
}

variable "dataflow" {
  description = "Let preprocessing run on Dataflow."
  type        = bool
  default     = false
}

variable "expire_after_days" {
  description = "The age at which runs' artifacts and cached fits are deleted. Null keeps them. No run may take so long."
  type        = number
  default     = null

  validation {
    condition     = coalesce(var.expire_after_days, 14) >= 14
    error_message = "Give at least 14 days, so that a running run keeps its artifacts."
  }
}
