# Where the built-in rules look. The tests check every type and path against its provider's schema.

# Destroying or replacing one of these raises the rule.
destroys:
  data-loss: [
      aws_db_instance, aws_rds_cluster, aws_rds_global_cluster, aws_db_snapshot, aws_db_cluster_snapshot,
      aws_dynamodb_table, aws_dynamodb_global_table, aws_docdb_cluster, aws_neptune_cluster,
      aws_redshift_cluster, aws_redshiftserverless_namespace, aws_elasticache_cluster,
      aws_elasticache_replication_group, aws_elasticache_serverless_cache, aws_memorydb_cluster,
      aws_opensearch_domain, aws_elasticsearch_domain, aws_opensearchserverless_collection,
      aws_keyspaces_table, aws_timestreamwrite_database, aws_timestreamwrite_table,
      aws_glue_catalog_database, aws_s3_bucket, aws_s3_directory_bucket, aws_s3tables_table,
      aws_glacier_vault, aws_backup_vault, aws_ebs_volume, aws_ebs_snapshot, aws_efs_file_system,
      aws_fsx_lustre_file_system, aws_fsx_ontap_file_system, aws_fsx_ontap_volume,
      aws_fsx_openzfs_file_system, aws_fsx_windows_file_system, aws_ecr_repository, aws_sqs_queue,
      aws_kinesis_stream, aws_mq_broker, aws_msk_cluster, aws_kms_key, aws_kms_external_key,
      aws_cloudhsm_v2_cluster, aws_acmpca_certificate_authority, aws_secretsmanager_secret,
      aws_cognito_user_pool, aws_codecommit_repository, google_sql_database_instance, google_sql_database,
      google_alloydb_cluster, google_spanner_instance, google_spanner_database, google_bigtable_instance,
      google_bigtable_table, google_bigquery_dataset, google_bigquery_table, google_firestore_database,
      google_redis_instance, google_redis_cluster, google_storage_bucket, google_compute_disk,
      google_compute_region_disk, google_compute_snapshot, google_filestore_instance,
      google_artifact_registry_repository, google_pubsub_topic, google_pubsub_subscription,
      google_cloud_tasks_queue, google_kms_crypto_key, google_kms_crypto_key_version,
      google_secret_manager_secret, google_project, azurerm_mssql_server, azurerm_mssql_database,
      azurerm_mssql_managed_instance, azurerm_mssql_managed_database, azurerm_postgresql_server,
      azurerm_postgresql_database, azurerm_postgresql_flexible_server,
      azurerm_postgresql_flexible_server_database, azurerm_mysql_flexible_server,
      azurerm_mysql_flexible_database, azurerm_cosmosdb_account, azurerm_cosmosdb_sql_database,
      azurerm_cosmosdb_sql_container, azurerm_cosmosdb_mongo_database, azurerm_cosmosdb_mongo_collection,
      azurerm_redis_cache, azurerm_kusto_database, azurerm_storage_account, azurerm_storage_container,
      azurerm_storage_share, azurerm_storage_table, azurerm_storage_queue,
      azurerm_storage_data_lake_gen2_filesystem, azurerm_managed_disk, azurerm_netapp_volume,
      azurerm_recovery_services_vault, azurerm_container_registry, azurerm_servicebus_namespace,
      azurerm_servicebus_queue, azurerm_servicebus_topic, azurerm_eventhub, azurerm_eventhub_namespace,
      azurerm_key_vault, azurerm_key_vault_key, azurerm_key_vault_secret, azurerm_resource_group,
      kubernetes_persistent_volume, kubernetes_persistent_volume_v1, kubernetes_persistent_volume_claim,
      kubernetes_persistent_volume_claim_v1, kubernetes_stateful_set, kubernetes_stateful_set_v1,
      kubernetes_secret, kubernetes_secret_v1, kubernetes_namespace, kubernetes_namespace_v1,
    ]
  dns-zone: [
      aws_route53_zone, google_dns_managed_zone, azurerm_dns_zone, azurerm_private_dns_zone,
    ]
  network: [
      aws_vpc, aws_subnet, aws_ec2_transit_gateway, google_compute_network, google_compute_subnetwork,
      azurerm_virtual_network, azurerm_subnet,
    ]
  cluster: [
      aws_eks_cluster, aws_ecs_cluster, aws_emr_cluster, google_container_cluster, google_dataproc_cluster,
      azurerm_kubernetes_cluster, azurerm_kusto_cluster,
    ]

# These take each new revision as a replace, which therefore only warns.
routine: [
    aws_ecs_task_definition, aws_api_gateway_deployment, aws_apigatewayv2_deployment,
    aws_lambda_layer_version, aws_launch_configuration, aws_batch_job_definition,
    aws_secretsmanager_secret_version, aws_appconfig_hosted_configuration_version, aws_appconfig_deployment,
    google_compute_instance_template, google_compute_region_instance_template,
    google_secret_manager_secret_version, kubernetes_job, kubernetes_job_v1,
  ]

# Where one of these attributes changes, what the resource grants counts as new.
targets: [bucket, dataset_id, role, security_group_id, network, target_tags, network_security_group_name]

# A path is dotted, and goes through lists. `each` picks blocks, and `when` those among them that
# have one of the values, where "" stands for none. Nothing is raised while one of `needs_known` is
# unknown. The kinds of `look`:
#   deleted        the resource is destroyed
#   guard          the value was true or above zero, or among `safe`, and no longer is;
#                  with `deleting`, destroying the resource counts too
#   risk           the value, or that at `within` in its JSON, is newly among `is`
#   ingress        a source is newly the world
#   policy         an AWS policy newly has a wildcard
#   public_policy  it newly has one as its principal
watches:
  - rule: public-ingress
    types: [aws_security_group, aws_default_security_group]
    each: ingress
    look:
      ingress:
        sources: [cidr_blocks, ipv6_cidr_blocks]
        protocol: protocol
        ports: [from_port, to_port]
  - rule: public-ingress
    types: [aws_security_group_rule]
    when: { type: [ingress] }
    look:
      ingress:
        sources: [cidr_blocks, ipv6_cidr_blocks]
        protocol: protocol
        ports: [from_port, to_port]
  - rule: public-ingress
    types: [aws_vpc_security_group_ingress_rule]
    look:
      ingress:
        sources: [cidr_ipv4, cidr_ipv6]
        protocol: ip_protocol
        ports: [from_port, to_port]
  - rule: public-ingress
    types: [aws_eks_cluster]
    each: vpc_config
    when: { endpoint_public_access: ["true"] }
    look:
      ingress:
        sources: [public_access_cidrs]
  - rule: public-ingress
    types: [google_compute_firewall]
    when: { direction: [INGRESS, ""], disabled: ["false", ""] }
    look:
      ingress:
        sources: [source_ranges]
        allow: allow
        protocol: protocol
        ranges: [ports]
  - rule: public-ingress
    types: [google_compute_firewall_policy_rule, google_compute_network_firewall_policy_rule]
    when: { direction: [INGRESS], action: [allow], disabled: ["false", ""] }
    look:
      ingress:
        sources: [match.src_ip_ranges]
        allow: match.layer4_configs
        protocol: ip_protocol
        ranges: [ports]
  - rule: public-ingress
    types: [google_sql_database_instance]
    look:
      ingress:
        sources: [settings.ip_configuration.authorized_networks.value]
  - rule: public-ingress
    types: [google_container_cluster]
    look:
      ingress:
        sources: [master_authorized_networks_config.cidr_blocks.cidr_block]
  - rule: public-ingress
    types: [azurerm_network_security_rule]
    when: { direction: [Inbound], access: [Allow] }
    look:
      ingress:
        sources: [source_address_prefix, source_address_prefixes]
        protocol: protocol
        ranges: [destination_port_range, destination_port_ranges]
  - rule: public-ingress
    types: [azurerm_network_security_group]
    each: security_rule
    when: { direction: [Inbound], access: [Allow] }
    look:
      ingress:
        sources: [source_address_prefix, source_address_prefixes]
        protocol: protocol
        ranges: [destination_port_range, destination_port_ranges]
  - rule: public-ingress
    types: [
      azurerm_mssql_firewall_rule, azurerm_mysql_flexible_server_firewall_rule,
      azurerm_postgresql_flexible_server_firewall_rule,
    ]
    look: { risk: { path: end_ip_address, is: [255.255.255.255] } }
  - rule: public-ingress
    types: [kubernetes_network_policy, kubernetes_network_policy_v1]
    look:
      ingress:
        sources: [spec.ingress.from.ip_block.cidr]
  - rule: public-ingress
    types: [kubernetes_service, kubernetes_service_v1]
    look:
      ingress:
        sources: [spec.load_balancer_source_ranges]
  - rule: public-ingress
    types: [kubernetes_service, kubernetes_service_v1]
    when: { spec.type: [LoadBalancer] }
    look: { guard: { path: spec.load_balancer_source_ranges } }
  - rule: public-ingress
    types: [google_container_cluster]
    look: { guard: { path: master_authorized_networks_config } }
  - rule: iam-wildcard
    types: [
      aws_iam_policy, aws_iam_role_policy, aws_iam_user_policy, aws_iam_group_policy, aws_sqs_queue,
      aws_sqs_queue_policy, aws_sns_topic, aws_sns_topic_policy, aws_kms_key, aws_kms_key_policy,
      aws_ecr_repository_policy, aws_secretsmanager_secret_policy, aws_efs_file_system_policy,
      aws_s3_bucket, aws_s3_bucket_policy,
    ]
    look: { policy: { path: policy } }
  - rule: iam-wildcard
    types: [aws_iam_role]
    look: { policy: { path: assume_role_policy } }
  - rule: iam-wildcard
    types: [aws_iam_role]
    look: { policy: { path: inline_policy.policy } }
  - rule: iam-wildcard
    types: [aws_ssoadmin_permission_set_inline_policy]
    look: { policy: { path: inline_policy } }
  - rule: iam-wildcard
    types: [aws_opensearch_domain, aws_elasticsearch_domain]
    look: { policy: { path: access_policies } }
  - rule: iam-wildcard
    types: [data.aws_iam_policy_document]
    look: { policy: { path: statement } }
  - rule: iam-wildcard
    types: [
      aws_iam_role_policy_attachment, aws_iam_user_policy_attachment, aws_iam_group_policy_attachment,
      aws_iam_policy_attachment,
    ]
    look:
      risk:
        path: policy_arn
        is: &administrator
          - arn:aws:iam::aws:policy/AdministratorAccess
          - arn:aws-us-gov:iam::aws:policy/AdministratorAccess
          - arn:aws-cn:iam::aws:policy/AdministratorAccess
  - rule: iam-wildcard
    types: [aws_iam_role]
    look: { risk: { path: managed_policy_arns, is: *administrator } }
  - rule: iam-wildcard
    types: [aws_ssoadmin_managed_policy_attachment]
    look: { risk: { path: managed_policy_arn, is: *administrator } }
  - rule: iam-wildcard
    types: [aws_lambda_permission]
    when: { source_arn: [""], source_account: [""], principal_org_id: [""] }
    needs_known: [source_arn, source_account]
    look: { risk: { path: principal, is: ["*"] } }
  - rule: iam-wildcard
    types: [
      google_project_iam_member, google_folder_iam_member, google_organization_iam_member,
      google_service_account_iam_member, google_kms_crypto_key_iam_member,
      google_secret_manager_secret_iam_member, google_pubsub_topic_iam_member,
      google_cloud_run_service_iam_member, google_cloud_run_v2_service_iam_member,
      google_cloudfunctions_function_iam_member, google_cloudfunctions2_function_iam_member,
    ]
    look: { risk: { path: member, is: [allUsers, allAuthenticatedUsers] } }
  - rule: iam-wildcard
    types: [
      google_project_iam_binding, google_folder_iam_binding, google_organization_iam_binding,
      google_service_account_iam_binding, google_kms_crypto_key_iam_binding,
      google_secret_manager_secret_iam_binding, google_pubsub_topic_iam_binding,
      google_cloud_run_service_iam_binding, google_cloud_run_v2_service_iam_binding,
      google_cloudfunctions_function_iam_binding, google_cloudfunctions2_function_iam_binding,
    ]
    look: { risk: { path: members, is: [allUsers, allAuthenticatedUsers] } }
  - rule: iam-wildcard
    types: [
      google_project_iam_member, google_project_iam_binding, google_folder_iam_member,
      google_folder_iam_binding, google_organization_iam_member, google_organization_iam_binding,
    ]
    look: { risk: { path: role, is: [roles/owner] } }
  - rule: iam-wildcard
    types: [azurerm_role_definition]
    look: { risk: { path: permissions.actions, is: ["*"] } }
  - rule: iam-wildcard
    types: [azurerm_role_assignment]
    look: { risk: { path: role_definition_name, is: [Owner] } }
  - rule: iam-wildcard
    types: [kubernetes_role, kubernetes_role_v1, kubernetes_cluster_role, kubernetes_cluster_role_v1]
    look: { risk: { path: rule.verbs, is: ["*"] } }
  - rule: iam-wildcard
    types: [
      kubernetes_role_binding, kubernetes_role_binding_v1, kubernetes_cluster_role_binding,
      kubernetes_cluster_role_binding_v1,
    ]
    look:
      risk:
        path: subject.name
        is:
          - "system:anonymous"
          - "system:unauthenticated"
          - "system:authenticated"
  - rule: iam-wildcard
    types: [
      kubernetes_role_binding, kubernetes_role_binding_v1, kubernetes_cluster_role_binding,
      kubernetes_cluster_role_binding_v1,
    ]
    look: { risk: { path: role_ref.name, is: [cluster-admin] } }
  - rule: public-storage
    types: [aws_s3_bucket, aws_s3_bucket_acl, aws_s3_object]
    look: { risk: { path: acl, is: [public-read, public-read-write, authenticated-read] } }
  - rule: public-storage
    types: [aws_s3_bucket_acl]
    look:
      risk:
        path: access_control_policy.grant.grantee.uri
        is:
          - "http://acs.amazonaws.com/groups/global/AllUsers"
          - "http://acs.amazonaws.com/groups/global/AuthenticatedUsers"
  - rule: public-storage
    types: [aws_s3_bucket, aws_s3_bucket_policy]
    look: { public_policy: { path: policy } }
  - rule: public-storage
    types: [aws_s3_bucket_public_access_block, aws_s3_account_public_access_block]
    look: { risk: { path: block_public_acls, is: ["false"] } }
  - rule: public-storage
    types: [aws_s3_bucket_public_access_block, aws_s3_account_public_access_block]
    look: { risk: { path: block_public_policy, is: ["false"] } }
  - rule: public-storage
    types: [aws_s3_bucket_public_access_block, aws_s3_account_public_access_block]
    look: { risk: { path: ignore_public_acls, is: ["false"] } }
  - rule: public-storage
    types: [aws_s3_bucket_public_access_block, aws_s3_account_public_access_block]
    look: { risk: { path: restrict_public_buckets, is: ["false"] } }
  - rule: public-storage
    types: [aws_s3_bucket_public_access_block, aws_s3_account_public_access_block]
    look: deleted
  - rule: public-storage
    types: [aws_db_instance, aws_rds_cluster_instance, aws_redshift_cluster]
    look: { risk: { path: publicly_accessible, is: ["true"] } }
  - rule: public-storage
    types: [aws_db_snapshot, aws_db_cluster_snapshot]
    look: { risk: { path: shared_accounts, is: [all] } }
  - rule: public-storage
    types: [google_storage_bucket_iam_member, google_bigquery_dataset_iam_member]
    look: { risk: { path: member, is: [allUsers, allAuthenticatedUsers] } }
  - rule: public-storage
    types: [google_storage_bucket_iam_binding, google_bigquery_dataset_iam_binding]
    look: { risk: { path: members, is: [allUsers, allAuthenticatedUsers] } }
  - rule: public-storage
    types: [
      google_storage_bucket_access_control, google_storage_default_object_access_control,
      google_storage_object_access_control,
    ]
    look: { risk: { path: entity, is: [allUsers, allAuthenticatedUsers] } }
  - rule: public-storage
    types: [google_storage_bucket]
    look: { guard: { path: public_access_prevention, safe: [enforced] } }
  - rule: public-storage
    types: [azurerm_storage_container]
    look: { risk: { path: container_access_type, is: [blob, container] } }
  - rule: public-storage
    types: [azurerm_storage_account]
    look: { guard: { path: allow_nested_items_to_be_public, safe: ["false"] } }
  - rule: public-storage
    types: [google_storage_bucket_iam_policy, google_bigquery_dataset_iam_policy]
    look: { risk: { path: policy_data, within: bindings.members, is: [allUsers, allAuthenticatedUsers] } }
  - rule: public-storage
    types: [google_storage_bucket_acl]
    look: { risk: { path: predefined_acl, is: [publicRead, publicReadWrite, authenticatedRead] } }
  - rule: public-storage
    types: [google_storage_bucket_acl, google_storage_default_object_acl]
    look: { risk: { path: role_entity, is: ["READER:allUsers", "WRITER:allUsers", "READER:allAuthenticatedUsers"] } }
  - rule: public-storage
    types: [google_bigquery_dataset]
    look: { risk: { path: access.special_group, is: [allAuthenticatedUsers] } }
  - rule: public-storage
    types: [google_bigquery_dataset_access]
    look: { risk: { path: special_group, is: [allAuthenticatedUsers] } }
  - rule: data-loss
    types: [kubernetes_manifest]
    when: { manifest.kind: [PersistentVolume, PersistentVolumeClaim, StatefulSet, Secret, Namespace] }
    look: deleted
  - rule: deletion-protection
    types: [
      aws_db_instance, aws_rds_cluster, aws_rds_global_cluster, aws_docdb_cluster, aws_neptune_cluster,
      aws_eks_cluster, google_sql_database_instance, google_container_cluster, google_compute_instance,
      google_bigquery_table, google_bigtable_instance, google_spanner_database,
    ]
    look: { guard: { path: deletion_protection } }
  - rule: deletion-protection
    types: [aws_dynamodb_table, google_filestore_instance, google_redis_cluster]
    look: { guard: { path: deletion_protection_enabled } }
  - rule: deletion-protection
    types: [aws_lb, aws_alb]
    look: { guard: { path: enable_deletion_protection } }
  - rule: deletion-protection
    types: [aws_instance]
    look: { guard: { path: disable_api_termination } }
  - rule: deletion-protection
    types: [aws_cognito_user_pool]
    look: { guard: { path: deletion_protection, safe: [ACTIVE] } }
  - rule: deletion-protection
    types: [aws_s3_bucket, aws_backup_vault, aws_route53_zone, google_storage_bucket]
    look: { guard: { path: force_destroy, safe: ["false"] } }
  - rule: deletion-protection
    types: [google_sql_database_instance]
    look: { guard: { path: settings.deletion_protection_enabled } }
  - rule: deletion-protection
    types: [google_firestore_database]
    look: { guard: { path: delete_protection_state, safe: [DELETE_PROTECTION_ENABLED] } }
  - rule: deletion-protection
    types: [google_project]
    look: { guard: { path: deletion_policy, safe: [PREVENT, ABANDON] } }
  - rule: deletion-protection
    types: [azurerm_key_vault]
    look: { guard: { path: purge_protection_enabled } }
  - rule: deletion-protection
    types: [azurerm_management_lock, google_resource_manager_lien]
    look: deleted
  - rule: deletion-protection
    types: [kubernetes_persistent_volume, kubernetes_persistent_volume_v1]
    look: { guard: { path: spec.persistent_volume_reclaim_policy, safe: [Retain] } }
  - rule: backups
    types: [aws_db_instance, aws_rds_cluster, aws_docdb_cluster, aws_neptune_cluster]
    look: { guard: { path: backup_retention_period } }
  - rule: backups
    types: [aws_db_instance, aws_rds_cluster, aws_docdb_cluster, aws_neptune_cluster, aws_redshift_cluster]
    look: { guard: { path: skip_final_snapshot, safe: ["false"] } }
  - rule: backups
    types: [aws_redshift_cluster]
    look: { guard: { path: automated_snapshot_retention_period } }
  - rule: backups
    types: [aws_elasticache_cluster, aws_elasticache_replication_group, aws_memorydb_cluster]
    look: { guard: { path: snapshot_retention_limit } }
  - rule: backups
    types: [aws_dynamodb_table]
    look: { guard: { path: point_in_time_recovery.enabled } }
  - rule: backups
    types: [aws_s3_bucket_versioning]
    look: { guard: { path: versioning_configuration.status, safe: [Enabled], deleting: true } }
  - rule: backups
    types: [aws_s3_bucket, google_storage_bucket]
    look: { guard: { path: versioning.enabled } }
  - rule: backups
    types: [aws_efs_backup_policy]
    look: { guard: { path: backup_policy.status, safe: [ENABLED], deleting: true } }
  - rule: backups
    types: [
      aws_backup_plan, aws_backup_selection, google_firestore_backup_schedule, azurerm_backup_protected_vm,
    ]
    look: deleted
  - rule: backups
    types: [google_sql_database_instance]
    look: { guard: { path: settings.backup_configuration.enabled } }
  - rule: backups
    types: [google_sql_database_instance]
    look: { guard: { path: settings.backup_configuration.point_in_time_recovery_enabled } }
  - rule: backups
    types: [azurerm_storage_account]
    look: { guard: { path: blob_properties.versioning_enabled } }
  - rule: backups
    types: [azurerm_postgresql_flexible_server, azurerm_mysql_flexible_server]
    look: { guard: { path: geo_redundant_backup_enabled } }
