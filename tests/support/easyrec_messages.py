"""Messages like EasyRec's own, and the way in which it makes an input from them. No TensorFlow."""

import functools

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from easyrec_stream import Input
from easyrec_stream.protos import pipeline_pb2


def their_config(text):
    """The config as messages of another package, whose fields and enums have other numbers."""
    return text_format.Parse(text, _config_class()())


@functools.cache
def _config_class():
    pool = descriptor_pool.DescriptorPool()
    files = {}

    def add(descriptor):
        for dependency in descriptor.dependencies:
            add(dependency)
        if descriptor.name not in files:
            file = files[descriptor.name] = descriptor_pb2.FileDescriptorProto()
            descriptor.CopyToProto(file)
            file.package = "protos"
            _renumber(file.message_type, file.enum_type)
            pool.Add(file)

    add(pipeline_pb2.DESCRIPTOR)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("protos.EasyRecConfig"))


def _renumber(messages, enums):
    for enum in enums:
        for value in enum.value:
            value.number = 500 - value.number
    for message in messages:
        _renumber(message.nested_type, message.enum_type)
        for field in message.field:
            if field.type_name:
                field.type_name = field.type_name.replace(".easyrec_stream.", ".protos.")
            if not message.options.map_entry:
                field.number = 1000 - field.number


def get_input_fn(config, source, reader="DataHubInput", export_config=None, task=(0, 1)):
    creator = Input.create_class(reader)(
        config.data_config,
        config.feature_configs,
        source,
        task_index=task[0],
        task_num=task[1],
        check_mode=False,
        pipeline_config=config,
    )
    return creator.create_input(export_config)
