// The parts of a module's text that concern several devices.
#include <string.h>

#include "ir/collective.h"
#include "ir/internal.h"

void ir_print_groups(Text *text, Value x) {
  const Attribute *replicas = ir_node(x)->attributes;
  int width = (int)ir_attribute_int(x, 1);
  text_add(text, "dense<[[");
  for (int i = 0; i < replicas->count; i++) {
    if (i) text_add(text, i % width ? ", " : "], [");
    text_int(text, replicas->at[i].value);
  }
  text_printf(text, "]]> : tensor<%dx%dxi64>", replicas->count / width, width);
}

static void print_mesh_name(Text *text, const Module *module, const Mesh *mesh) {
  int index = 0;
  while (index < module->meshes.count && memcmp(module->meshes.at[index], mesh, sizeof *mesh) != 0)
    index++;
  text_add(text, "@mesh");
  if (index) text_printf(text, "_%d", index);
}

void ir_print_sharding(Text *text, const Module *module, const Sharding *sharding, int rank) {
  text_add(text, "<");
  print_mesh_name(text, module, &sharding->mesh);
  text_add(text, ", [");
  for (int d = 0; d < rank; d++) {
    text_add(text, d ? ", {" : "{");
    for (int i = 0, written = 0; i < sharding->split_count; i++) {
      if (sharding->splits[i].dim != d) continue;
      if (written++) text_add(text, ", ");
      ir_print_string(text, sharding->mesh.names[sharding->splits[i].axis]);
    }
    text_add(text, "}");
  }
  text_add(text, "]>");
}

// Shardy refuses a list of devices that is in order.
static void print_mesh(Text *text, const Module *module, const Mesh *mesh) {
  text_add(text, "  sdy.mesh ");
  print_mesh_name(text, module, mesh);
  for (int a = 0; a < mesh->axis_count; a++) {
    text_add(text, a ? ", " : " = <[");
    ir_print_string(text, mesh->names[a]);
    text_printf(text, "=%d", mesh->sizes[a]);
  }
  bool in_order = true;
  for (int i = 0; i < mesh->device_count; i++) in_order &= mesh->devices[i] == i;
  for (int i = 0; !in_order && i < mesh->device_count; i++)
    text_printf(text, "%s%d", i ? ", " : "], device_ids=[", mesh->devices[i]);
  text_add(text, "]>\n");
}

void ir_print_opening(Text *text, const Module *module) {
  text_add(text, "module @hlow ");
  if (module->replicas > 1 || module->meshes.count)
    text_printf(text, "attributes {mhlo.num_partitions = %d : i32, mhlo.num_replicas = %d : i32} ",
                module->meshes.count ? module->meshes.at[0]->device_count : 1,
                module->replicas ? module->replicas : 1);
  text_add(text, "{\n");
  for (int i = 0; i < module->meshes.count; i++) print_mesh(text, module, module->meshes.at[i]);
}
