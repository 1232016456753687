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
